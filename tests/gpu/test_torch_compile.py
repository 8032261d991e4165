import gc


def test_reduce_overhead_trains_and_infers_through_branches(torch):
    from torch._inductor.cudagraph_trees import get_manager

    def step(x, w):
        hidden = x @ w
        return (hidden @ w) @ w if hidden[0, 0].item() > 0 else hidden @ w.T

    compiled = torch.compile(step, mode="reduce-overhead")
    torch.manual_seed(1)
    w = (torch.rand(512, 512, device="cuda") / 256).requires_grad_()
    for training in (True, False):
        for sign in (1, 1, 1, -1, -1, 1, -1, 1):
            torch.compiler.cudagraph_mark_step_begin()
            x = sign * torch.rand(2048, 512, device="cuda")
            with torch.set_grad_enabled(training):
                got, expected = compiled(x, w), step(x, w)
            torch.testing.assert_close(got, expected)
            if training:
                gradients = [torch.autograd.grad(y.sum(), w)[0].clone() for y in (got, expected)]
                torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-2)
            del got
    assert get_manager(0, create_if_none_exists=False).debug_checkpointing_counter > 0
    torch._dynamo.reset()
    gc.collect()
