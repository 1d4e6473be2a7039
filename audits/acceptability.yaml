audit: downstream
title: A fixed head tells acceptable sentences from their flawed twins
marks: [downstream]
task: acceptability
data: {source: ../fixtures/acceptability.csv, cluster: pair}
test_size: 0.3
checks:
  mcc: {min: 0.15}
