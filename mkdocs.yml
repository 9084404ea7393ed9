site_name: densefeed
strict: true
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would come from another site
extra_css: [site.css]
hooks: [docs/generated_pages.py]
exclude_docs: |
  /*.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true

nav:
  - index.md
  - Tutorial: tutorial.md
  - Data:
      - datasets.md
      - segmentation.md
      - images.md
      - flow.md
      - lidar.md
      - light-curtains.md
      - storage.md
      - checking.md
  - Experiments:
      - splits.md
      - augmentation.md
      - gallery.md
      - training.md
      - studies.md
      - scoring.md
  - Your own code:
      - integrations.md
      - extending.md
      - moving.md
  - Reference:
      - settings.md
      - options.md
      - api.md
      - performance.md
      - CHANGELOG.md
  - For contributors:
      - CONTRIBUTING.md
      - architecture.md
      - internals.md
