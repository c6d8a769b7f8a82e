# The manual as a site, which fetches nothing when it is viewed. .ci/site builds it with Zensical.
site_name: steadyhand
docs_dir: build/manual
use_directory_urls: false

theme:
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - README.md
  - docs/tutorial.md
  - Loops:
      - docs/your-plant.md
      - docs/logs.md
      - docs/design.md
      - docs/guarantee.md
      - docs/funnels.md
      - docs/deployment.md
      - docs/firmware.md
  - Arms:
      - docs/arm.md
      - docs/contact.md
      - docs/arm-tasks.md
  - Research:
      - docs/other-libraries.md
      - docs/sweeps.md
      - docs/experiments.md
      - docs/paper.md
  - Measurements:
      - docs/results.md
      - docs/range-results.md
      - docs/performance.md
  - Look up:
      - docs/reference.md
      - docs/api.md
      - docs/glossary.md
      - docs/architecture.md
      - CHANGELOG.md
