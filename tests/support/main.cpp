#define BOOST_TEST_MODULE anygrid
#include <boost/test/unit_test.hpp>
