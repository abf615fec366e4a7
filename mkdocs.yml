# `make docs` builds the manual and the API reference into site/. Any warning fails the build.
site_name: ilstd
strict: true
use_directory_urls: false # So that the pages open from the disk.
theme: readthedocs
nav:
  - index.md
  - How to:
      [recipes.md, replay.md, off-policy.md, export.md, operations.md, monitoring.md, backups.md, kubernetes.md]
  - Reference:
      [python.md, observations.md, episodes.md, clients.md, protocol.md, durability.md, api.md]
  - How it works:
      [method.md, streams.md, error-bars.md, forecasts.md, quality.md, benchmarks.md, papers.md, architecture.md]
validation:
  anchors: warn
  links:
    not_found: info # Some links lead into the source tree. tests/test_docs.py follows them all.
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [client, core, proto]
          options:
            preload_modules: [ilstd_core, ilstd_proto]
            filters: # What only the learner calls on methods, encoders and settings is left out.
              - "!^_"
              - "!^(check|check_\\w+|parameters|of|differences|encoding|width|schema|frozen_at)$"
              - "!^(keeps_\\w+|can_forget|refines|\\w+_ridge|has_dead_band|divergence_advice)$"
            show_if_no_docstring: true # A plain field's name and type say enough.
            show_attribute_values: false
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_root_heading: true
            show_source: false
            show_bases: true
            docstring_style: null
