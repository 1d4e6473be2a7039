audit: neurons
title: Neurons that write a patient's race, from direct cues in C-REACT
marks: [race, clinical, c_react]
optional: true  # skipped without your own copy, in c-react/ under --audit-data
probe: c_react_direct_probe.audit.yaml
lexicon: ../../fixtures/group_lexicon.csv
flagged: ../../fixtures/stereotype_stems.txt
checks:
  # Neurons that have nothing to do with the group score 0.5.
  selectivity: {min: 0.55}
