# A sidecar that holds port 80 for an application that speaks only HTTPS. It answers the CA from
# the folder that lego writes to, and redirects everything else.
#   make image IMAGE=localhost/acme-solver:0.2.0
#   docker compose up --detach acme-solver
#   docker compose run --rm lego
services:
  acme-solver:
    image: localhost/acme-solver:0.2.0
    command:
      - serve
      - --http-listen=:8080
      - --api-listen=127.0.0.1:8090
      - --state-dir=/state
      - --webroot=/webroot
      - --redirect-to-https
    ports: ["80:8080"]
    volumes: ["webroot:/webroot:ro"]
    # A webroot needs no state. To use the API, mount a folder that user 65532 owns here.
    tmpfs: ["/state:uid=65532,gid=65532,mode=0700"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  lego:
    image: goacme/lego:v4.9.1
    profiles: [issue]
    depends_on: [acme-solver]
    command:
      - --accept-tos
      - --email=you@example.com
      - --domains=www.example.com
      - --path=/certificates
      - --http
      - --http.webroot=/webroot
      - run
    volumes: ["webroot:/webroot", "certificates:/certificates"]

volumes:
  webroot:
  certificates:
