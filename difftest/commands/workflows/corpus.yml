# Set the repository variable DIFFTEST_SOURCE to difftest's wheel or checkout, as a path.
name: difftest corpus

on: pull_request

permissions:
  contents: read

env:
  SOURCE: ${{ vars.DIFFTEST_SOURCE || '.' }}

jobs:
  corpus:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "${SOURCE}[all]"
      # Install the runtime that the pull request builds here, in place of the released one.
      - run: difftest corpus run
