# Makes an overlay's `images` entry change the solver pods' image along with the controller's.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/acme-solver.io\/solver-image
