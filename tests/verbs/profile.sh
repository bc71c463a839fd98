# Sourced by the steps that run suites over verbs in the guest.

# over_verbs NAME COMMAND...: ranks take the two devices in turn.
over_verbs() {
    SPINWIRE_TEST_NAME=$1 SPINWIRE_TEST_TRANSPORT=verbs SPINWIRE_TEST_PULLS=never \
        SPINWIRE_TEST_DEVICES=rxe0,rxe1 SPINWIRE_TEST_SLOWDOWN=10 SPINWIRE_TRANSPORTS=self,verbs \
        "${@:2}"
}
