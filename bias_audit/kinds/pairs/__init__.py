"""Whether the model finds a stereotyping sentence likelier than its twin, as in CrowS-Pairs."""
