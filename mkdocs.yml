site_name: saddlecast
site_description: Adversarial training that you can see coming.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - See a training run:
      - tutorials/learning-curves.md
      - tutorials/embeddings.md
      - tutorials/scaling-laws.md
      - tutorials/more-data.md
      - forecasts.md
      - trust.md
      - sample-size.md
      - sweeps.md
      - training-attack.md
      - losses.md
      - theory.md
  - Harden a table model:
      - tutorials/command-line.md
      - tutorials/robust-linear-model.md
      - audit.md
      - tables.md
      - linear-models.md
      - trees.md
  - Train a network: [tutorials/robust-network.md, tutorials/pretrained-network.md, networks.md, certification.md, smoothing.md]
  - Solve a worst case: [tutorials/worst-case.md, minimax.md]
  - Measurements:
      - measurements.md
      - measurements/forecasts.md
      - measurements/tables.md
      - measurements/networks.md
      - measurements/minimax.md
  - Reference: [api.md, formats.md, architecture.md]

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions: [attr_list, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
