// Every rank greets rank 0.
#include <iostream>
#include <spinwire.hpp>
#include <string>

using namespace std::chrono_literals;

int main() try {
    constexpr std::uint64_t tag = 7;
    auto ep = spinwire::Endpoint::init();

    if (ep.rank() != 0) {
        ep.send(0, tag, "hello from rank " + std::to_string(ep.rank()));
        return 0;
    }
    for (spinwire::Rank source = 1; source < ep.size(); source++) {
        auto claim = ep.claim(source, tag, 60s);
        std::string text(claim.status().len, ' ');
        claim.recv(text);
        std::cout << text << '\n';
    }
} catch (const spinwire::Error &error) {
    std::cerr << "hello: " << error.what() << '\n';
    return 1;
}
