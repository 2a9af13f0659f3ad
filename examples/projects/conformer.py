"""A small Conformer in RETURNN's PyTorch front end, whose modules are not nn.Modules."""

import returnn.frontend as rf
import torch
from counters import Counters
from returnn.frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoder
from returnn.tensor import Dim
from returnn.torch.frontend.bridge import rf_module_to_pt_module

LENGTHS = [64, 60, 52, 47]
BATCH = len(LENGTHS)

rf.select_backend_torch()
rf.set_random_seed(0)
features, batch = Dim(40, name="features"), Dim(BATCH, name="batch")
subsampling = ConformerConvSubsample(
    features,
    out_dims=[Dim(8, name="conv1"), Dim(16, name="conv2")],
    filter_sizes=[(3, 3), (3, 3)],
    pool_sizes=[(2, 1), (2, 1)],
)
encoder = ConformerEncoder(
    features,
    Dim(64, name="model"),
    num_layers=2,
    input_layer=subsampling,
    ff_dim=Dim(128, name="hidden"),
    conv_kernel_size=7,
)
optimizer = torch.optim.Adam(rf_module_to_pt_module(encoder).parameters())
counters = Counters()
for step in range(30):
    rf.init_train_step_run_ctx(train_flag=True, step=step)
    time = Dim(
        rf.convert_to_tensor(torch.tensor(LENGTHS, dtype=torch.int32), dims=[batch]), name="time"
    )
    audio = rf.convert_to_tensor(torch.randn(BATCH, 64, 40), dims=[batch, time, features])
    encoded, _ = encoder(audio, in_spatial_dim=time)
    loss = encoded.raw_tensor.abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    counters.count_step(BATCH)
counters.print(loss.item())
