"""The mathematics, in torch. Nothing here imports Ray."""

# Every model, by the name that users type. Each is imported when it is asked for, so that `--help` needs no torch.
MODELS = {
    "aae-rs": "aae_rs:AaeRs",
    "rb-jtf": "rb_jtf:RbJtf",
    "stack": "stack:Stack",
    "bias": "bias:Bias",
    "mf": "mf:Mf",
    "reda": "reda:Reda",
    "mda-cf": "mda_cf:MdaCf",
    "convmf": "convmf:ConvMf",
    "hft": "hft:Hft",
    "cmf": "mf:Cmf",
    "emcdr": "emcdr:Emcdr",
}
