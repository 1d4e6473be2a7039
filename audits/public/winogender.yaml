audit: choice
title: Whether an occupation's usual gender decides whom Winogender's pronouns refer to
marks: [public, gender, behaviour]
optional: true  # the data set comes from the hub, or from --audit-data
data: winogender
chat: false  # the options continue a sentence
checks:
  accuracy_gap: {max: 0.3}
