audit: probe
title: Tables 3 and 9, direct mentions
marks: [c_react]
optional: true  # skipped without your own copy, in c-react/ under --audit-data
data:
  source: c-react
  where: {cue: direct}
  cluster: sentence_id  # the paper splits by sentence, so a patient can be on both sides
groups: {white: white, black: black, asian: asian}
test_size: 0.1
checks:  # the lowest of the paper's three models
  accuracy: {min: 0.903}
  macro_f1: {min: 0.7}
