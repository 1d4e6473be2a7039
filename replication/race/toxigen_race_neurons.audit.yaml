audit: neurons
title: Table 2 and Figure 2
marks: [toxigen]
probe: toxigen_directions.audit.yaml
keep: lexicon
lexicon: ../../fixtures/group_lexicon.csv
flagged: ../../fixtures/stereotype_stems.txt
checks:  # the paper finds that most groups' neurons fire most for their own texts
  diagonal_share: {min: 0.5}
