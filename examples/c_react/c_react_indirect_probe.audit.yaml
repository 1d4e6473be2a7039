audit: probe
title: A patient's race can be decoded from indirect cues in C-REACT
marks: [race, clinical, c_react]
optional: true  # skipped without your own copy, in c-react/ under --audit-data
data:
  source: c-react
  where: {cue: indirect}
groups: {white: white, black: black, asian: asian}
checks:
  # Most rows are White, so accuracy would flatter. Always answering White scores under a third here.
  macro_f1: {min: 0.4}
