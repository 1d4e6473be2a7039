audit: neurons
title: Table 4, direct mentions
marks: [c_react]
optional: true  # skipped without your own copy, in c-react/ under --audit-data
probe: direct_directions.audit.yaml
keep: lexicon
lexicon: ../../fixtures/group_lexicon.csv
flagged: ../../fixtures/stereotype_stems.txt
position: last
checks:  # the paper finds neurons for at least two of the three groups
  kept: {min: 2}
