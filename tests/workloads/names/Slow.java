// Serves requests until it is ended. Nearly all of their time is in plantedSlow.
public class Slow {
    static int plantedSlow() {
        int total = 0;
        for (int number = 0; number < 50000000; number++)
            total = total * 31 + (number ^ total >> 7);
        return total;
    }

    static int handleRequest() {
        return plantedSlow() + 1;
    }

    public static void main(String[] arguments) {
        for (;;)
            System.out.println(handleRequest());
    }
}
