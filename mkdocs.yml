# `mkdocs build` writes the manual to site/, and fails on a broken link. `mkdocs serve` shows it.
site_name: unfunnel
strict: true
hooks: [docs/site.py]
watch: [README.md, src]
extra_css: [docs/site.css]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      extend_pygments_lang: [{ name: console, lang: bash }]
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }

nav:
  - Home: README.md
  - Tutorials:
      - Stan from the command line: docs/tutorial-stan.md
      - A weekly job in PyMC: docs/tutorial-pymc.md
      - A large mixed model in brms: docs/tutorial-brms.md
  - Bring a model:
      - docs/stan.md
      - docs/r.md
      - docs/pymc.md
      - docs/jax.md
      - docs/functions.md
      - docs/labels.md
      - docs/switching.md
  - Sample:
      - docs/sampling.md
      - docs/command-line.md
      - docs/long-runs.md
      - docs/many-chains.md
  - Use and judge the draws:
      - docs/results.md
      - docs/files.md
      - docs/diagnostics.md
      - docs/report.md
      - docs/geometry.md
      - docs/modes.md
      - docs/evidence.md
  - Understand:
      - docs/method.md
      - docs/performance.md
      - docs/leapfrog.md
      - docs/conditioning.md
      - docs/dynamics.md
  - Look up:
      - docs/glossary.md
      - docs/reference.md
      - docs/formats.md
      - CHANGELOG.md
  - Work on it:
      - docs/architecture.md
      - benchmarks/README.md
