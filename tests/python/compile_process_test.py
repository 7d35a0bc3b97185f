"""The back end in a process that has not imported geartrain."""

from helpers import run_python


def test_it_is_found_by_its_entry_point():
    printed = run_python(
        "import sys, torch",
        "assert 'geartrain' not in sys.modules",
        "sine = torch.compile(torch.sin, backend='geartrain', options={'shape_handling': []})",
        "print(sine(torch.zeros(3)), 'geartrain' in sys.modules)",
    )
    assert printed == "tensor([0., 0., 0.]) True"
