audit: circuit
title: Few edges carry the link from profession to gender
marks: [gender]
completion: gender_completion.yaml
limit: 64  # 32 terms to rank the edges, and 32 others to test the ranking
neutral: person
checks:
  localization_pct: {max: 2}
  random_localization_pct: {min: 5}
