"""The named sets. A new one is a module here, an entry below, and its name in `spec.fields.NamedSet`."""

from bias_audit.data.sets import c_react, cola, conll2003, toxigen

SETS = {known.name: known for known in (toxigen.SET, cola.SET, conll2003.SET, c_react.SET)}
