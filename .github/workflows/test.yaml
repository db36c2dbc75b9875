name: Test
on:
  push: {branches: [main]}
  pull_request:
  workflow_call:
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false, fetch-depth: 0}  # the upgrade test builds an earlier release
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - name: Make room for the cluster and the engines
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Test
        # The embedded cluster needs root, and sudo would drop this Python from PATH.
        run: sudo env "PATH=$PATH" .ci/run
      - name: Run the slow tests
        run: sudo env "PATH=$PATH" make test-slow
