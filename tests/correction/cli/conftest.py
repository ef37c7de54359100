import pytest
from django.core.management import call_command


@pytest.fixture(scope="session")
def heads_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("heads")
    call_command("generate_heads", output_directory, cases=2, slices=10, seed=3, moving_fraction=0)
    return output_directory
