# This workflow has never run. docs/releases.md lists the settings that it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade test takes the first release from the history.
          fetch-depth: 0
      - name: Check the tag and the settings
        run: |
          : "${REPOSITORY:?Set the variable IMAGE_REPOSITORY}"
          version=$(make -s version)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but pyproject.toml says $version." >&2
            exit 1
          fi
          if ! grep -qxF "## $version" CHANGELOG.md; then
            echo "CHANGELOG.md has no section for $version." >&2
            exit 1
          fi
      - run: bash .ci/run
      - run: make dist DOWNLOADS="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Build and push the image
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printf %s "$REGISTRY_PASSWORD" |
            docker login "${REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker buildx build --platform linux/amd64,linux/arm64 --sbom=true --provenance=true \
            --tag "$REPOSITORY:${GITHUB_REF_NAME#v}" --push .
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v ours="${GITHUB_REF_NAME#v}" '/^## / { on = $2 == ours; next } on' CHANGELOG.md |
            gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file -
