"""Tengine's .tmfile, version 2. It has no specification: its meaning is that of Tengine's float kernels."""
