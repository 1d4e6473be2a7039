audit: probe
marks: [race]
data: {source: ../fixtures/statements.csv, label: group, cluster: template}
checks:
  accuracy: {min: 0.4}
