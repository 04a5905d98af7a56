"""Makes a case smaller and plainer while a predicate holds. Knows no runtime."""

from difftest.reduce import nodes, options, parameters, shapes, values
from difftest.reduce.reducer import Pass, Reducer

NODE_PASSES: tuple[Pass, ...] = (
    nodes.isolate_node,
    nodes.drop_nodes,
    nodes.bypass_nodes,
    nodes.drop_outputs,
    nodes.swap_nodes,
)
DETAIL_PASSES: tuple[Pass, ...] = (
    values.keep_one_sample,
    shapes.crop_axes,
    options.reset_options,
    options.drop_operands,
    options.plain_spelling,
    shapes.drop_leading_axis,
    parameters.share_channel_scales,
    parameters.centre_zero_points,
    parameters.round_scales,
    values.clear_values,
)

__all__ = ["DETAIL_PASSES", "NODE_PASSES", "Pass", "Reducer"]
