"""What Wang et al. report in "DISSECTOR" (ICSE 2020), for MNIST, CIFAR-10, CIFAR-100 and ImageNet.

None stands for a method that ran out of memory, or a figure that the paper does not give.
"""

TABLE_3 = {
    "accuracy": (0.9841, 0.9621, 0.8215, 0.7731),
    "wrong": (0.52, 0.75, 0.61, 0.49),
    "right": (0.96, 0.94, 0.84, 0.76),
    "t": (30.10, 22.46, 53.29, 121.59),
}
TABLE_4 = {
    "DISSECTOR, linear": (0.9894, 0.8740, 0.8516, 0.8250),
    "DISSECTOR, log": (0.9869, 0.8963, 0.8641, 0.8223),
    "DISSECTOR, exp": (0.9878, 0.8960, 0.8726, 0.8562),
    "mMutant, GF": (0.9712, 0.8643, 0.6999, None),
    "mMutant, NAI": (0.9770, 0.8577, 0.7129, None),
    "mMutant, WS": (0.9449, 0.8483, 0.6827, None),
    "mMutant, NS": (0.9575, 0.7346, 0.6871, None),
    "Mahalanobis, perturbed": (0.7504, 0.8334, 0.6692, None),
}
FIGURE_4 = {
    "dissector": ((75.7, 317.9, 318.5, None), (3.3, 3.8, 4.3, 5.8)),
    "mutants nai": ((253.2, 2756.4, 3912.1, None), (210.7, 2870.4, 2830.6, None)),
    "mahalanobis, perturbed": ((47.1, 689.1, 878.1, None), (2.8, 166.6, 194.8, None)),
}
"""Seconds to prepare, and milliseconds for an input."""
TABLE_5 = {
    "lenet4": (0.9878, 0.9005, 0.9574),
    "dnn2": (0.9129, 0.9716, 0.9063),
    "lenet5": (0.9720, 0.9248, 0.9882),
}
"""A row for the model that is analysed, and a column for the one whose mistakes are sought."""
TABLE_6 = {
    "linear": ((0.9894, 0.9897), (0.8650, 0.8740), (0.8431, 0.8516), (0.8241, 0.8250)),
    "log": ((0.9869, 0.9900), (0.8508, 0.8963), (0.8258, 0.8641), (0.8067, 0.8223)),
    "exp": ((0.9768, 0.9882), (0.8918, 0.9377), (0.8705, 0.8855), (0.8561, 0.8564)),
}
"""The least and the greatest over alpha and beta."""
TABLE_7 = {
    "DISSECTOR, linear": (0.9979, 0.9996, 0.9979, 0.9966),
    "DISSECTOR, log": (0.9980, 0.9997, 0.9981, 0.9962),
    "DISSECTOR, exp": (0.9987, 0.9998, 0.9990, 0.9986),
    "mMutant, GF": (0.9665, 0.7792, 0.7998, None),
    "mMutant, NAI": (0.9752, 0.7637, 0.7652, None),
    "mMutant, WS": (0.9441, 0.7952, 0.7715, None),
    "mMutant, NS": (0.9557, 0.7478, 0.7739, None),
    "Mahalanobis, perturbed": (0.8152, 0.9276, 0.9949, None),
}
