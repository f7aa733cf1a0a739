# Any image with python3 (3.11 or later), its venv module and CA certificates will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# Optional parts of acme-solver, comma-separated: lexicon, postgresql.
ARG EXTRAS=""
# Provider plugins as pip takes them, space-separated: names, URLs, or paths under ./plugins.
ARG PLUGINS=""
# For a build behind a package mirror.
ARG PIP_INDEX_URL
ARG PIP_CERT
WORKDIR /src
COPY . .
# Bytecode is checked against nothing, since tools that copy images may change file times.
RUN python3 -m venv /opt/acme-solver \
 && /opt/acme-solver/bin/pip install --no-cache-dir --no-compile --disable-pip-version-check \
      --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}" ${PLUGINS} \
 && /opt/acme-solver/bin/pip uninstall --yes pip setuptools \
 && python3 -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/acme-solver/lib \
 && chmod -R a+rX /opt/acme-solver

FROM ${BASE}
# Official Python images strip the standard library's bytecode. With a read-only root, every
# solver pod would compile it again as it starts.
RUN python3 -m compileall -q -f -j 0 --invalidation-mode unchecked-hash \
      -x '/(site-packages|test|tests|idlelib|lib2to3|tkinter|turtledemo)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/acme-solver /opt/acme-solver
LABEL org.opencontainers.image.title="acme-solver" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/opt/acme-solver/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["acme-solver"]
CMD ["--help"]
