def pytest_addoption(parser):
    parser.addoption("--update", action="store_true", help="write today's results into the file tests")
