import pytest

from benchmarks import python_code
from benchmarks.programs import interpreted, ordinary

pytestmark = pytest.mark.filterwarnings("ignore::varjit.FallbackWarning")


@pytest.mark.parametrize("name", ordinary.PROGRAMS)
def test_a_program_gives_the_undecorated_answer(name):
    program = ordinary.PROGRAMS[name]
    python_code.check(program.function(*program.arguments(0.1)), program.compiled(*program.arguments(0.1)))


@pytest.mark.parametrize("function", interpreted.ARGUMENTS, ids=lambda function: function.__name__)
def test_work_on_objects_gives_the_undecorated_answer(function):
    try:
        python_code.checked_pair(function, 50)
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")
