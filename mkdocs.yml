site_name: conformal-core
theme: readthedocs
exclude_docs: generate.py
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Overview: index.md
  - Tasks:
      - monitoring.md
      - models.md
      - changepoints.md
      - tracks.md
      - comparing.md
      - plugins.md
  - To look up:
      - choosing.md
      - files.md
      - studies.md
      - guarantees.md
      - papers.md
      - benchmarks.md
      - reference.md
      - architecture.md
