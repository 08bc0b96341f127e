# A toolchain that needs no root. bcc is not here: it comes from the distribution.
name: xprobe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pip
  - c-compiler
  - cxx-compiler
  - cmake >=3.18
  - make
  - just
