# A tag such as v0.2.0 builds everything and drafts a GitHub release. A run by hand only builds.
#
# The image and the chart are pushed only if the repository has the variable REGISTRY, such as
# registry.example.com/team. The login is the secrets REGISTRY_USER and REGISTRY_PASSWORD, or else the workflow's token.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - name: Compare the tag with the package's version
        id: version
        run: |
          version=$(uv version --short)
          if [ "$GITHUB_REF_TYPE" = tag ] && [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but pyproject.toml has $version. Change one."
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"
      - run: .ci/run

  release:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      REGISTRY: ${{ vars.REGISTRY }}
      PUSH: ${{ github.event_name == 'push' && vars.REGISTRY != '' }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          enable-cache: false
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4

      - name: Build the wheel and the source archive
        run: uv build --out-dir dist
      - name: Write the SBOM of the Python packages
        run: uv export --quiet --locked --no-dev --format cyclonedx1.5 --output-file "dist/moorage-$VERSION.cdx.json"

      - name: Log in to the registry
        if: env.PUSH == 'true'
        env:
          LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin <<< "$PASSWORD"
      - name: Build the image, with an SBOM of its own
        uses: docker/build-push-action@v7
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          sbom: true
          tags: ${{ vars.REGISTRY && format('{0}/', vars.REGISTRY) }}moorage:${{ env.VERSION }}
          outputs: ${{ env.PUSH == 'true' && 'type=registry' || format('type=oci,dest=dist/moorage-{0}.oci.tar', env.VERSION) }}

      - name: Point the chart at that image
        if: env.PUSH == 'true'
        run: yq -i '.image.repository = strenv(REGISTRY) + "/moorage"' charts/moorage/values.yaml
      - name: Package the chart
        run: helm package charts/moorage --destination dist
      - name: Push the chart
        if: env.PUSH == 'true'
        run: helm push "dist/moorage-$VERSION.tgz" "oci://$REGISTRY/charts"

      - name: Write the checksums
        working-directory: dist
        run: sha256sum moorage-* > SHA256SUMS
      - uses: actions/upload-artifact@v7
        with:
          name: moorage-${{ env.VERSION }}
          path: dist
      - name: Draft the release
        if: github.event_name == 'push'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
