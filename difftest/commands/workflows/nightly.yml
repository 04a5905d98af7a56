# Set the repository variable DIFFTEST_SOURCE to difftest's wheel or checkout, as a path.
# To file findings as issues of this repository, also set DIFFTEST_FILE to "true".
name: difftest nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      time:
        description: For each shard
        default: 2h

permissions:
  contents: read

concurrency: difftest-nightly

env:
  SOURCE: ${{ vars.DIFFTEST_SOURCE || '.' }}

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      TIME: ${{ inputs.time || '2h' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "${SOURCE}[all]"
      - name: Fuzz
        # Status 1 means findings. Whether they are new is for the merge to say.
        run: |
          difftest fuzz --profile nightly --time "$TIME" --seed "$GITHUB_RUN_ID" --shard "$SHARD" --out shard ||
            test $? -eq 1
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shard
          overwrite: true
          retention-days: 7

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "${SOURCE}[all]"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge, and fail on a new bug or a missing shard
        run: difftest merge shards/* --out nightly
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          difftest report nightly
          cat nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nightly
          path: nightly
          overwrite: true
      - name: Recall the issues that earlier nights have read
        if: ${{ !cancelled() && vars.DIFFTEST_FILE == 'true' }}
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/difftest/issues
          key: difftest-issues-${{ github.run_id }}
          restore-keys: difftest-issues-
      - name: File
        if: ${{ !cancelled() && vars.DIFFTEST_FILE == 'true' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: difftest file --out nightly --repo "$GITHUB_REPOSITORY" --submit
      # A night with new bugs has failed by now, and actions/cache alone would then save nothing.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && vars.DIFFTEST_FILE == 'true' }}
        with:
          path: ~/.cache/difftest/issues
          key: difftest-issues-${{ github.run_id }}
