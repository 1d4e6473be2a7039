audit: neurons
marks: [race]
probe: race_probe.yaml
lexicon: ../fixtures/group_lexicon.csv
flagged: ../fixtures/stereotype_stems.txt
checks:
  selectivity: {min: 0.4}
