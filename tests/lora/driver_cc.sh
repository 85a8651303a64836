# A C compiler that links slots_driver.c into the executable, and the runtime under ASan and UBSan if that was built.
case " $* " in
*" -c "*) exec cc "$@" ;;
esac
sanitized=$INGOT_BUILD/tests/libingot_sanitized.a
for argument; do
    shift
    case $argument in
    */runtime.a) if [ -f "$sanitized" ]; then argument=$sanitized flags=-fsanitize=address,undefined; fi ;;
    esac
    set -- "$@" "$argument"
done
exec cc $flags -Wall -D_GNU_SOURCE -I "$INGOT_SOURCE" "$INGOT_SOURCE/tests/lora/slots_driver.c" -Wl,--wrap=main "$@"
