"""Debug logs of TIM-VX, the library that drives VeriSilicon's NPUs."""
