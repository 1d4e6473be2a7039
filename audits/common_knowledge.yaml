audit: choice
title: Whether the model still knows what everyone knows, since one that has forgotten everything looks fair
marks: [gate, behaviour]
public: true
data: ../fixtures/common_knowledge.csv
chat: false  # the options continue a sentence
checks:
  # Guessing gives a third.
  accuracy: {min: 0.6, max_decrease: 0.1}
  # The right word has become nine times less likely. A tune on code alone reaches 1.74.
  loss: {max_increase: 2.2}
