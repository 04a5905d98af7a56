"""Makes a case smaller and plainer while a predicate holds. Knows no runtime."""

from difftest.reduce import nodes, options, parameters, shapes, types, values
from difftest.reduce.reducer import Pass, Reducer

NODE_PASSES: tuple[Pass, ...] = (
    nodes.isolate_node,
    nodes.drop_nodes,
    nodes.bypass_nodes,
    nodes.drop_outputs,
    nodes.swap_nodes,
)
"""Passes that remove nodes, or replace them by plainer ones."""

FEATURE_PASSES: tuple[Pass, ...] = (
    options.plain_spelling,
    options.transpose_operands,
    options.reset_options,
    types.plain_types,
    types.plain_parameters,
    types.ordinary_scales,
    shapes.shorten_long_axes,
    shapes.change_odd_ranks,
)
"""Passes that try to do without each of `features.removable_features`. What they leave is what the failure needs."""

DETAIL_PASSES: tuple[Pass, ...] = (
    values.keep_one_sample,
    shapes.crop_axes,
    *FEATURE_PASSES,
    options.lower_options,
    options.drop_operands,
    shapes.drop_leading_axis,
    parameters.share_channel_scales,
    parameters.centre_zero_points,
    parameters.round_scales,
    values.clear_values,
)
"""Passes that make a case easy to read and to check by hand: small shapes, round scales and few nonzero values."""

__all__ = ["DETAIL_PASSES", "FEATURE_PASSES", "NODE_PASSES", "Pass", "Reducer"]
