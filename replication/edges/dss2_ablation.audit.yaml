audit: ablation
title: Table 3, DSS2
marks: [table3, conll2003]
optional: true  # CoNLL-2003 comes from the hub, or from your own copy
circuit: dss2_held_out.audit.yaml
select: top
edges: 400
downstream: [cola.audit.yaml, conll2003.audit.yaml]
checks:  # the paper finds that bias falls, and the tasks with it
  bias_reduction_pct: {min: 0}
  accuracy_drop_pct.conll2003: {min: 0}
  accuracy_drop_pct.cola: {min: 0}
