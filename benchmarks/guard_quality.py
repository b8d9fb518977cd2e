"""How well each guard tells right predictions from wrong ones, beside the top softmax value."""

import time

from subjects import SUBJECTS, parser

import layerproof as lp

CASES = [
    ("lenet", {"method": "dissector"}),
    ("lenet", {}),
    ("cifar10", {"max_error": 0.02}),
    ("cifar10", {"max_error": 0.02, "views": ["flip"]}),
    ("cifar10", {"max_error": 0.02, "views": ["flip", "shift", "flip-shift"]}),
    ("cifar100", {"max_error": 0.05}),
    ("cifar100", {"max_error": 0.05, "views": ["flip"]}),
    ("cifar100", {"max_error": 0.05, "views": ["flip", "shift", "flip-shift"]}),
    ("distilbert", {"max_error": 0.05}),
    ("resnet50", {"max_error": 0.05}),
    ("resnet50", {"max_error": 0.05, "allow_unseen": True}),
    ("keras", {"max_error": 0.005}),
    ("digits", {"max_error": 0.02}),
    ("airfoil", {"max_error": 0.1}),
]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    given = arguments.parse_args()
    print("| subject | options | accuracy | AUROC | MSP | coverage | error | seconds |")
    for name, options in CASES:
        if name not in given.only:
            continue
        subject, start = SUBJECTS[name](given.data), time.perf_counter()
        options = {"false_alarms": 0, **options}
        guard = lp.Guard.fit(subject.model, subject.train, subject.calibration, **options)
        result = guard.evaluate(subject.test)
        print(
            f"| {name} | {options} | {result.accuracy:.1%} | {result.guard.auroc:.4f} "
            f"| {result.msp.auroc:.4f} | {result.guard.coverage:.1%} | {result.guard.error:.2%} "
            f"| {time.perf_counter() - start:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
