/* The shim goes by these kernels' names, so they have those of PyTorch's. */
#include "torch/torch_kernels.h"

GB_DEVICE u64 pattern(u64 seed, u64 index)
{
	return (seed + 1) * 0x9e3779b97f4a7c15U + index;
}

GB_DEVICE void run(struct torch_args p)
{
	u64 inputs = p.input ? p.input_words / TORCH_BLOCKS : 0;
	u64 outputs = p.output ? p.output_words / TORCH_BLOCKS : 0;

	gb_for_each_item(i, inputs)
		if (p.input[gb_block() * inputs + i] !=
		    pattern(p.expected, gb_block() * inputs + i))
			*p.wrong = 1;
	gb_for_each_item(i, outputs)
		p.output[gb_block() * outputs + i] = pattern(p.seed, gb_block() * outputs + i);
}

GB_KERNEL triton_poi_fused_0(struct torch_args p)
{
	run(p);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
GB_KERNEL _ZN2at6native25multi_tensor_apply_kernel(struct torch_args p)
{
	run(p);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
GB_KERNEL _ZN2at6native18elementwise_kernel(struct torch_args p)
{
	run(p);
}

/* Its input and its output are each the entry of a table that holds the real address. */
GB_DEVICE void run_through_a_table(struct torch_args p)
{
	p.input = p.input ? (const u64 *)*p.input : 0;
	p.output = p.output ? (u64 *)*p.output : 0;
	run(p);
}

GB_KERNEL through_a_table(struct torch_args p)
{
	run_through_a_table(p);
}

/* An extension's, which is built from ATen's template. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
GB_KERNEL _ZN2at6native18elementwise_kernelI5table(struct torch_args p)
{
	run_through_a_table(p);
}

/* Somebody's edit of what torch.compile has generated. */
GB_KERNEL triton_poi_fused_1(struct torch_args p)
{
	run_through_a_table(p);
}

/* Enters the address of its input in the table that is its output. */
GB_KERNEL build_a_table(struct torch_args p)
{
	if (!gb_block() && !gb_thread())
		*p.output = (u64)p.input;
}
