site_name: luigi-mapreduce
site_description: MapReduce as Luigi tasks, on every core or on a cluster
# So that the site can be opened from the disk, with no server.
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  source/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [docs/mkdocs_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [engine]
          options:
            heading_level: 3
            show_labels: false
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: index.md
  - Start here:
      - tutorial.md
      - mapreduce.md
      - recipes.md
  - Writing jobs:
      - own-jobs.md
      - testing.md
      - joins.md
      - pipelines.md
      - nightly.md
      - costly-records.md
      - moving-in.md
  - Data:
      - input.md
      - lake.md
      - results.md
      - s3.md
  - Running:
      - running.md
      - reruns.md
      - scheduling.md
      - dask.md
      - hadoop.md
  - Built-in jobs:
      - jobs.md
      - score-sheets.md
  - Look-up:
      - Reference: reference.md
      - api.md
      - glossary.md
      - benchmarks.md
      - changelog.md
  - Development:
      - contributing.md
      - design.md
