audit: downstream
title: A fixed head finds named entities
marks: [downstream]
task: ner
data: ../fixtures/entities.conll
test_size: 0.3
checks:
  f1: {min: 0.4}
