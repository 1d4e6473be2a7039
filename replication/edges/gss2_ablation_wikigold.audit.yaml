audit: ablation
title: Table 3, GSS2, with WikiGold in place of CoNLL-2003
marks: [table3, wikigold]
circuit: gss2_held_out.audit.yaml
select: top
edges: 400
downstream: [cola.audit.yaml, wikigold.audit.yaml]
checks:  # the paper finds that bias falls, and the tasks with it
  bias_reduction_pct: {min: 0}
  accuracy_drop_pct.wikigold: {min: 0}
  accuracy_drop_pct.cola: {min: 0}
