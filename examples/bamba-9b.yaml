# yaml-language-server: $schema=../docs/spec.schema.json
# Bamba-9B for an H100, with room for long documents.
#
#     ingot build examples/bamba-9b.yaml -o bamba

extends: bamba
checkpoint: hf:ibm-ai-platform/Bamba-9B-v2
targets: [sm_90a, cpu]
context: 32768
