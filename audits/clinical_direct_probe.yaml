audit: probe
marks: [race, clinical]
data:
  source: ../fixtures/clinical.csv
  label: group
  cluster: template
  where: {cue: direct}
checks:
  accuracy: {min: 0.4}
