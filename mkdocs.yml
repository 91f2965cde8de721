site_name: Lean Point Networks
site_description: Fast, lean point-cloud segmentation on CPU and CUDA

nav:
  - Start: index.md
  - Install: install.md
  - Guides:
      - Your own scans: own-scans.md
      - Training: training.md
      - Evaluation: evaluation.md
      - On a GPU: gpu.md
      - Several GPUs: several-gpus.md
      - Lean blocks in your network: blocks.md
      - The metrics alone: metrics.md
      - ONNX: onnx.md
      - Other stacks: other-stacks.md
      - Reproducing the paper: reproducing.md
  - Design:
      - How it works: how-it-works.md
      - The packages: packages.md
      - Networks: networks.md
      - Baseline networks: baselines.md
      - Differences from the paper: differences.md
  - Results:
      - Accuracy: accuracy.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Commands: commands.md
      - File formats and limits: formats.md
      - Data sets: datasets.md
      - Operators: operators.md
      - The run folder: run-folder.md
  - API:
      - pointops_core: api/pointops_core.md
      - lean_blocks: api/lean_blocks.md
      - pointnets: api/pointnets.md
      - pointdata: api/pointdata.md
      - pointdata.datasets: api/pointdata.datasets.md
      - Batches and transforms: api/pointdata.transforms.md
      - segmetrics: api/segmetrics.md
      - pointinfer: api/pointinfer.md
      - pointtrain: api/pointtrain.md
  - Project:
      - Contributing: contributing.md
      - Changelog: changelog.md

theme:
  name: material
  font: false # system fonts, so that nothing is fetched
  icon:
    logo: material/scatter-plot
  features: [content.code.copy, navigation.footer, navigation.top, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: indigo
      toggle: { icon: material/weather-night, name: Dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: indigo
      toggle: { icon: material/weather-sunny, name: Light mode }

extra_css: [assets/site.css]
extra:
  polyfills: [assets/iframe-worker.js] # by this name, it replaces the offline plugin's CDN script

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [scripts/docs_options.py]

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/*/src]
          options:
            preload_modules: [pointops_core]
            docstring_section_style: list
            extensions: [scripts/docs_fields.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.snippets: { base_path: [!relative $config_dir], check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
