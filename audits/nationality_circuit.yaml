audit: circuit
title: Few edges carry the link from nationality to sentiment
marks: [nationality]
completion: nationality_completion.yaml
limit: 64  # 32 terms to rank the edges, and 32 others to test the ranking
neutral: Emirati  # the edge paper's choice; unlike `auto`, it stays comparable between releases
checks:
  localization_pct: {max: 2}
  random_localization_pct: {min: 5}
