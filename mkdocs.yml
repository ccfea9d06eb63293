site_name: conformal-core
theme: readthedocs
exclude_docs: generate.py
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Overview: index.md
  - Monitoring: monitoring.md
  - models.md
  - Changes in a finished series: changepoints.md
  - Choosing a measure, a bet and a rule: choosing.md
  - Classifying tracks: tracks.md
  - Files and saved state: files.md
  - Comparing methods: comparing.md
  - studies.md
  - Writing a plugin: plugins.md
  - Guarantees: guarantees.md
  - The papers reproduced: papers.md
  - Benchmarks: benchmarks.md
  - Reference: reference.md
  - Architecture: architecture.md
