# A tag vX.Y.Z publishes the image, and a chart that installs it.
name: Release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}
jobs:
  test:
    uses: ./.github/workflows/test.yaml
  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions: {contents: read, packages: write}
    env:
      IMAGE: ghcr.io/${{ github.repository_owner }}/inferbench  # an owner may have capitals; ${IMAGE,,} has none
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - name: Package the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qxF "$2" "$1" || { echo "::error::The tag is $GITHUB_REF_NAME, but $1 lacks: $2"; exit 1; }; }
          expect pyproject.toml "version = \"$version\""
          expect charts/inferbench/Chart.yaml "version: $version"
          expect charts/inferbench/Chart.yaml "appVersion: $version"
          sed -i "s|^  repository: inferbench$|  repository: ${IMAGE,,}|" charts/inferbench/values.yaml
          helm package charts/inferbench --destination dist
      - name: Publish the image, then the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=${IMAGE,,} version=${GITHUB_REF_NAME#v}
          docker build --tag "$image:$version" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker login "${image%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "${image%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image:$version"
          helm push "dist/inferbench-$version.tgz" "oci://${image%/*}/charts"
